import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

import margin_jax as mj
from margin_jax.io.datasets import catalogue
from margin_jax.io.datasets.tidy import berkeley_options

FILE = "merged_confidence_correctness_new.csv"
CONTENT = b"a_confidence,a_correctness,b_confidence,b_correctness\n9,1,cell_empty,0\n7,0,10,1\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback stand-in for the host, with a made-up file in place of gastro's."""
    state = SimpleNamespace(
        status=200, content=CONTENT, requests=[], file=tmp_path / "gastro" / FILE
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.content)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MARGIN_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(catalogue, "HOST", f"http://127.0.0.1:{http.server_port}")
        digest = hashlib.sha256(CONTENT).hexdigest()
        monkeypatch.setattr(catalogue, "checksums", lambda name: {FILE: digest})
        yield state
        http.shutdown()


def test_downloads_once_from_the_pinned_commit(server):
    for _ in range(2):
        np.testing.assert_array_equal(
            mj.datasets.load("gastro").confidence, [[0.9, np.nan], [0.7, 1]]
        )
    commit = "60e14cd431add06084d644451178e521e7b71861"
    assert server.requests == [f"/narimannr2x/confidence_scoring/{commit}/0_data/{FILE}"]


def test_an_altered_file_is_fetched_again(server):
    server.file.parent.mkdir()
    server.file.write_text("cut short")
    mj.datasets.load("gastro")
    assert server.file.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"content": b"other"}, "does not match its checksum"), ({"status": 404}, "404.*MARGIN_DATA")],
)
def test_a_bad_download_leaves_nothing(server, change, cause):
    vars(server).update(change)
    with pytest.raises(mj.InputError, match=cause):
        mj.datasets.load("gastro")
    assert not list(server.file.parent.iterdir())


def test_a_read_only_cache_is_left_alone(server):
    mj.datasets.load("gastro")
    server.file.parent.chmod(0o555)
    before = server.file.parent.stat().st_mtime_ns
    assert len(mj.datasets.load("gastro")) == 2
    assert server.file.parent.stat().st_mtime_ns == before
    server.file.parent.chmod(0o755)


def test_unknown_names(server):
    with pytest.raises(mj.InputError, match="berkeley, mmlu-pro, gastro"):
        mj.datasets.load("mmlu")
    with pytest.raises(mj.InputError, match="chosen_token_confidence, max_token_confidence"):
        mj.datasets.load("berkeley", confidence="token")
    assert not server.requests


def test_berkeleys_folders():
    folders = set(map(catalogue.CATALOGUE["berkeley"].folder, catalogue.checksums("berkeley")))
    assert len(folders) == 13
    assert {"Parsed Results/GPT/o3-2025-04-16", "Parsed Results/Deepseek/deepseek-r1"} < folders


@pytest.mark.parametrize(
    ("name", "shape", "rows", "contexts", "confidence", "right"),
    [
        ("berkeley", (4_706, 11), 50_391, 4, 0.9050049017, 41_692),
        ("mmlu-pro", (12_032, 18), 215_705, 14, 0.9089441135, 146_793),
        ("gastro", (300, 48), 12_474, 1, 0.8660253327, 6_433),
    ],
)
def test_the_datasets(data_dir, name, shape, rows, contexts, confidence, right):
    stream = mj.datasets.load(name)
    assert (stream.confidence.shape, stream.n_responses) == (shape, rows)
    assert (len(stream.contexts), np.nansum(stream.correct)) == (contexts, right)
    assert np.nanmean(stream.confidence) == pytest.approx(confidence, abs=1e-9)
    assert list(stream.tasks) == sorted(stream.tasks)


@pytest.mark.parametrize(
    ("name", "confidence", "agents", "rows"),
    [
        ("berkeley", "chosen_token", 2, 9_245),
        ("mmlu-pro", "logit", 11, 131_935),
        ("mmlu-pro", "linguistic", 18, 208_886),
    ],
)
def test_other_confidences(data_dir, name, confidence, agents, rows):
    stream = mj.datasets.load(name, confidence=confidence)
    assert (stream.n_agents, stream.n_responses) == (agents, rows)


def test_berkeleys_options(data_dir):
    options = berkeley_options()
    assert (len(options), options.task.nunique()) == (15_510, 1_436)
    assert set(options.context[options.p_E.notna()]) == {"lsat-ar"}


@pytest.mark.parametrize(
    ("files", "options", "shape", "rows"),
    [
        ("berkeley/llm-confidence-correct.csv", {"confidence": "stated"}, (6_706, 11), 72_185),
        ("mmlu-pro/*.csv", {"confidence": "verbal_numerical"}, (12_032, 18), 215_705),
        ("gastro/*", {"scale": 10, "missing": ["cell_empty", "no_confidence"]}, (300, 48), 12_474),
    ],
)
def test_the_published_files_read_untouched(data_dir, files, options, shape, rows):
    with pytest.raises(mj.InputError, match=r"--confidence|--missing"):
        mj.read(data_dir / files)
    stream = mj.read(data_dir / files, **options)
    assert (stream.confidence.shape, stream.n_responses) == (shape, rows)
    assert any(agent.startswith("gpt-4o") for agent in stream.agents)
