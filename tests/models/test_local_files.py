"""Where a local model's files come from: the first download, conversion, GGUF, and the second engine."""

import base64
import hashlib
import importlib.util
import io
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

import helpers
import pydantic
import pytest
from PIL import Image

from agentlab import Agent, ModelError
from agentlab.models import hub, model_files
from agentlab.models.local import Local, gguf_header, images, loading
from agentlab.models.local.mistral_rs import MistralRs

pytestmark = [
    pytest.mark.model,
    pytest.mark.skipif(
        importlib.util.find_spec("xllamacpp") is None, reason="the local extra has no engine on this platform"
    ),
]
needs_mistral_rs = pytest.mark.skipif(
    importlib.util.find_spec("mistralrs") is None, reason="mistral.rs has no wheel here"
)

TINY = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
ASK = f"from agentlab import Agent; print(Agent('a', temperature=0, max_tokens=8).run({QUESTION!r}))"


def answer(model, **options):
    return (
        Agent("a", model=f"local/{model}", **{"temperature": 0, "max_tokens": 8, **options})
        .run(QUESTION)
        .output
    )


@pytest.fixture(scope="module")
def gguf_file():
    from agentlab.models.local.conversion import converted

    return converted(TINY, hub.locate(TINY))[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The small model in a folder that a test may change, with a cache of its own for conversions."""
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "converted"))
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "converted"))
    monkeypatch.setattr(loading, "_engines", {})
    (copy := tmp_path / "my modèl").mkdir()
    for file in hub.locate(TINY).iterdir():
        (copy / file.name).symlink_to(file)
    yield copy
    shutil.rmtree(tmp_path)


def edit(file, **changes):
    settings = json.loads(file.read_bytes()) | changes
    file.unlink()
    file.write_text(json.dumps(settings))


class Hub(ThreadingHTTPServer):
    """Serves one repository as Hugging Face does. `halfway(name)` says whether to go on with a file."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.files, self.downloads, self.halfway = files, [], lambda name: True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients are killed in mid-file."""


class _HubHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def start(self, status, length, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_HEAD(self):
        name = self.path.partition("/resolve/main/")[2]
        tag = hashlib.sha256(name.encode()).hexdigest()
        self.start(200, len(self.server.files[name]), **{"ETag": f'"{tag}"', "X-Repo-Commit": "c" * 40})

    def do_GET(self):
        files = self.server.files
        if "/tree/" in self.path:
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0"} for name in files]
            self.start(200, len(listed := json.dumps(tree).encode()))
            self.wfile.write(listed)
            return
        name = self.path.partition("/resolve/main/")[2]
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        rest = memoryview(files[name])[first:]
        self.server.downloads.append((name, first))
        self.start(206 if first else 200, len(rest))
        self.wfile.write(rest[: len(rest) // 2])
        if self.server.halfway(name):
            self.wfile.write(rest[len(rest) // 2 :])


@pytest.fixture
def own_hub(tmp_path):
    server = Hub({})
    outer = {
        name: value for name, value in os.environ.items() if not name.startswith(("HF_", "AGENTLAB_MODEL"))
    }
    server.environment = outer | {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "home"),
        "NO_PROXY": "127.0.0.1",
        "AGENTLAB_MODEL": "local/owner/model",
    }
    yield server
    server.shutdown()
    server.server_close()
    shutil.rmtree(tmp_path)


def test_a_first_download_that_is_killed_keeps_its_whole_files_and_one_that_is_cut_off_resumes(own_hub):
    own_hub.files = {file.name: file.read_bytes() for file in hub.locate(TINY).iterdir()}
    weights = "model.safetensors"
    with subprocess.Popen(
        [sys.executable, "-c", ASK], env=own_hub.environment, stderr=subprocess.DEVNULL
    ) as first:
        own_hub.halfway = lambda name: name != weights or first.kill()
        assert first.wait(120) != 0
    assert own_hub.downloads[-1] == (weights, 0)

    own_hub.downloads.clear()
    own_hub.halfway = lambda name: len(own_hub.downloads) > 1
    second = helpers.python(ASK, env=own_hub.environment)
    assert "Paris" in second.stdout, second.stderr
    (name, _), (again, offset) = own_hub.downloads  # the small files were kept
    assert name == again == weights
    assert offset > 0

    third = helpers.python(ASK, env=own_hub.environment)
    assert (third.stdout, third.stderr, len(own_hub.downloads)) == (second.stdout, "", 2)


@pytest.fixture
def large_repository(own_hub):
    """What asking a model of 6 GB prints on a machine with this much disk and memory. Its weights are never served."""

    class Large(bytes):
        def __len__(self):
            return 6_000_000_000

    own_hub.files = {"tokenizer.json": b"{}", "model.safetensors": Large()}

    def ask(disk, memory, call=ASK):
        machine = f"""
import shutil, types, psutil, huggingface_hub
shutil.disk_usage = lambda _: types.SimpleNamespace(free={disk}e9)
psutil.virtual_memory = lambda: types.SimpleNamespace(total={memory}e9)
huggingface_hub.hf_hub_download = lambda *_, **__: 1 / 0
"""
        return helpers.python(machine + call, env=own_hub.environment).stderr

    return ask


def test_a_large_download_says_first_what_it_needs_and_is_refused_where_it_cannot_fit(
    large_repository, tmp_path
):
    assert "It needs 7.9 GB of disk in all, and about 2.6 GB of memory" in large_repository(disk=8, memory=3)
    short = large_repository(disk=7, memory=3)
    assert re.search(r"needs 7\.9 GB more on the disk of .* 7\.0 GB free.*HF_HOME", short)
    small = large_repository(disk=8, memory=2)
    assert "needs about 2.6 GB of memory, and this machine allows 2.0 GB" in small
    fetch = f"from agentlab.models import hub; hub.fetch({str(tmp_path)!r}, 'local/owner/model')"
    copied = large_repository(disk=8, memory=2, call=fetch)  # for other machines, so memory is no matter
    assert "needs 12.0 GB more on the disk" in copied
    assert "Downloading" not in short + small + copied


def test_a_conversion_that_cannot_fit_is_refused_and_not_left_to_the_second_engine(folder, monkeypatch):
    monkeypatch.setattr("agentlab.models.capacity.LARGE_BYTES", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
    with pytest.raises(ModelError, match=r"needs 0\.1 GB more on the disk.*HF_ASSETS_CACHE"):
        answer(folder)


def test_a_short_name_is_the_model_that_it_stands_for_unless_a_folder_has_that_name(tmp_path, monkeypatch):
    assert Local("local/SmolLM3").identity() == Local("local/HuggingFaceTB/SmolLM3-3B").identity()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "granite").mkdir()
    assert Local("local/granite").name == "local/granite"


def test_of_a_gguf_repository_one_file_is_downloaded_and_can_be_fetched(own_hub, gguf_file, tmp_path):
    own_hub.files = {"m-Q8_0.gguf": gguf_file.read_bytes(), "m-Q2_K.gguf": b"other", "README.md": b"text"}
    code = f"""
from agentlab.models import hub
import os
import re
{ASK}
os.environ["AGENTLAB_MODELS_DIR"] = str(hub.fetch({str(tmp_path)!r}, "local/owner/model:q8_0"))
print(hub.locate("local/owner/model/m-Q8_0.gguf"))
del os.environ["AGENTLAB_MODELS_DIR"]
hub.locate("local/owner/model:Q5_K_M")
"""
    done = helpers.python(code, env=own_hub.environment)
    assert "Paris" in done.stdout, done.stderr
    assert done.stdout.splitlines()[-1] == str(tmp_path / "owner" / "model" / "m-Q8_0.gguf")
    assert "m-Q2_K.gguf, m-Q8_0.gguf" in done.stderr.splitlines()[-1]
    assert own_hub.downloads == [("m-Q8_0.gguf", 0)]


@pytest.mark.parametrize(
    ("files", "variant", "needed"),
    [
        ("a-Q8_0.gguf a-Q4_K_M.gguf a-IQ4_XS.gguf", None, "a-Q4_K_M.gguf"),
        ("a.q8_0.gguf a.f16.gguf", None, "a.q8_0.gguf"),
        ("a-BF16.gguf a-F16.gguf", "f16", "a-F16.gguf"),
        ("a-Q4_K_M.gguf a-Q4_K.gguf", "Q4_K", "a-Q4_K.gguf"),
        ("only.gguf README.md", None, "only.gguf"),
        ("a-Q2_K.gguf a-Q3_K.gguf", None, ""),
        ("a-Q8_0.gguf b-Q8_0.gguf", None, ""),
        ("a-Q8_0.gguf", "Q2_K", ""),
        ("Q8_0/a-00001-of-00002.gguf", "Q8_0", "Q8_0/a-00002-of-00002.gguf Q8_0/a-00001-of-00002.gguf"),
        ("a-Q8_0.gguf a-f16.gguf mmproj-F16.gguf", None, "mmproj-F16.gguf a-Q8_0.gguf"),
        ("a-Q8_0.gguf b-Q8_0.gguf mmproj-b-f16.gguf", "a-Q8_0.gguf", "a-Q8_0.gguf"),
        ("a-Q8_0.gguf b-Q8_0.gguf mmproj-b-f16.gguf", "b-Q8_0.gguf", "mmproj-b-f16.gguf b-Q8_0.gguf"),
        ("a.gguf model.safetensors tokenizer.json onnx/x.json", None, "tokenizer.json model.safetensors"),
    ],
)
def test_which_files_of_a_repository_are_taken(files, variant, needed):
    assert model_files.ChatFiles(variant).among(files.split()) == needed.split()


def test_a_gguf_file_runs_by_its_path_and_a_damaged_one_says_so(gguf_file, tmp_path):
    header = gguf_header.read(gguf_file)
    assert (header.parameters, header.window, header.end_token) == (134_515_008, 8192, 2)
    with gguf_file.open("rb") as source:
        start = source.read(5_000_000)
    for name, content in {"page": b"<html>", "header": start[:1000], "weights": start}.items():
        (tmp_path / f"{name}.gguf").write_bytes(content)
        with pytest.raises(ModelError, match=rf"{name}\.gguf is damaged"):
            answer(tmp_path / f"{name}.gguf")
    assert "Paris" in answer(gguf_file)


def test_after_one_was_killed_in_mid_conversion_two_kernels_convert_at_once(folder, gguf_file):
    environment = os.environ | {"AGENTLAB_MODEL": f"local/{folder}"}
    with subprocess.Popen([sys.executable, "-c", ASK], env=environment) as killed:
        while killed.poll() is None and not list(folder.parent.glob("converted/*/*/model.part")):
            time.sleep(0.02)
        killed.kill()
    assert [file.name for file in folder.parent.glob("converted/*/*/model.*")] == ["model.part"]
    with ThreadPoolExecutor() as pool:
        both = list(pool.map(lambda _: helpers.python(ASK, env=environment), range(2)))
    assert [("Paris" in done.stdout, done.stderr) for done in both] == [(True, "")] * 2
    (written,) = (folder.parent / "converted").rglob("model.*")
    assert written.read_bytes() == gguf_file.read_bytes()


def test_an_edited_model_is_converted_anew_and_its_old_conversion_deleted(folder, monkeypatch):
    from agentlab.models.local.conversion import converted

    monkeypatch.setattr("agentlab.models.local.tensors.Tensor.pieces", lambda _: ())  # the header is enough
    before, _ = converted("m", folder)
    edit(folder / "config.json", max_position_embeddings=512)
    assert gguf_header.read(converted("m", folder)[0]).window == 512
    assert not before.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only there does the wheel need libgomp")
def test_without_libgomp_the_remedy_is_named(gguf_file, tmp_path):
    (tmp_path / "libgomp.so.1").touch()
    broken = {"LD_LIBRARY_PATH": str(tmp_path), "AGENTLAB_MODEL": f"local/{gguf_file}"}
    done = helpers.python(ASK, env=os.environ | broken)
    assert re.search("ModelError: .*apt install libgomp1", done.stderr)


@needs_mistral_rs
def test_where_no_conversion_can_be_kept_the_second_engine_takes_over(folder, monkeypatch, capsys):
    (folder.parent / "converted").touch()
    monkeypatch.setattr(loading, "MistralRs", lambda *_: "second")
    assert loading.load(f"local/{folder}") == "second"
    assert re.search("slower engine.*converted", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"model_type": "qwen2"}),
        ("config.json", {"rope_scaling": {"rope_type": "llama3"}}),
        ("config.json", {"rope_parameters": {"rope_type": "yarn"}}),
        ("config.json", {"hidden_act": "gelu"}),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}),
        ("tokenizer.json", {"normalizer": {"type": "NFC"}}),
    ],
    ids=str,
)
def test_a_model_of_another_kind_is_not_converted(folder, file, change):
    from agentlab.models.local.conversion import converted

    edit(folder / file, **change)
    assert converted("m", folder) is None


@needs_mistral_rs
def test_it_runs_on_the_second_engine_which_agrees_with_the_first(folder):
    class City(pydantic.BaseModel):
        name: Literal["Paris", "Rome"]

    edit(folder / "tokenizer.json", normalizer={"type": "NFC"})
    assert answer(folder, stop=".") == answer(TINY.removeprefix("local/"), stop=".")
    assert isinstance(loading.loaded(f"local/{folder}"), MistralRs)
    asked = Agent("a", model=f"local/{folder}", max_tokens=1).run("<|im_end|>" * 20, raises=False)
    assert asked.usage.tokens_in > 120  # so they were not read as 20 control tokens
    assert isinstance(answer(folder, output_type=City, max_tokens=20), City)
    with pytest.raises(ModelError, match=r"no option 'seed'.*GGUF"):
        answer(folder, seed=1)


def test_an_image_reaches_the_engine_upright_and_on_white():
    def shown(url):
        (message,) = images.readable([{"content": [{"type": "image_url", "image_url": {"url": url}}]}])
        return Image.open(
            io.BytesIO(base64.b64decode(message["content"][0]["image_url"]["url"].split(",")[1]))
        )

    turned, webp = Image.Exif(), io.BytesIO()
    turned[0x0112] = 6
    Image.new("RGBA", (40, 20), (0, 0, 0, 0)).save(webp, "WEBP", exif=turned)
    image = shown(f"data:image/webp;base64,{base64.b64encode(webp.getvalue()).decode()}")
    assert (image.format, image.size, image.getpixel((0, 0))) == ("PNG", (20, 40), (255, 255, 255))
    with pytest.raises(ModelError, match="cannot be read"):
        shown("data:image/png;base64,AAAA")
    with pytest.raises(ModelError, match="fetches no image"):
        shown("chart.png")
