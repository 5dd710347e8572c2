import pytest
import typer
from typer.testing import CliRunner

import margin_jax as mj
from margin_jax.cli.logs import Log, reads_log


def parsed(*args):
    """The ``Log`` that a command receives."""
    app, seen = typer.Typer(), []

    @app.command()
    @reads_log
    def command(log: Log | None = None, seed: int = 0):
        seen.append(log)

    result = CliRunner().invoke(app, ["--seed", "1", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return seen[0]


def test_options_reach_the_reader(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("task,who,subject,confidence,correct\n1,a=,x,80,1\n1,b,x,?,1\n2,b,y,.5,0\n")
    options = ["--agent-column", "who", "--missing", "?", "--scale", "a==100"]
    log = parsed(path, *options)
    assert (log.title, log.credit, log.stream.n_responses) == ("log.csv", None, 2)
    stream = parsed(path, *options, "--agent", "a=", "--context", "x").stream
    assert stream.confidence.tolist() == [[0.8]]


def test_a_dataset_by_name(data_dir):
    log = parsed("gastro")
    assert (log.title, log.stream.n_agents) == ("gastro", 48) and "Naderi" in log.credit


def test_a_log_may_be_optional():
    assert parsed() is None


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["mmlu_pro"], "the datasets are: berkeley"),
        (["gastro", "a.csv"], "cannot be combined"),
        (["gastro", "--scale", "10"], "scale option is for files"),
        (["a.csv", "--scale", "ten"], "--scale takes"),
        (["--time", "when"], "--time needs a log"),
    ],
)
def test_bad_arguments(args, cause):
    with pytest.raises(mj.InputError, match=cause):
        _ = parsed(*args).stream
