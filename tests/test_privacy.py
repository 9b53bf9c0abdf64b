import json
import sys
import zipfile
from urllib.parse import quote

import pytest

from npudoctor import Options, Progress, Report
from npudoctor.jobs.run import run
from npudoctor.report.findings import HarmedNode, PrecisionFound
from npudoctor.report.privacy import Scrubber
from npudoctor.supervisor.redaction import without_secrets
from npudoctor.text import shell_words

SCRUBBER = Scrubber(
    {"Zoë Müller": "<user>", "王小明": "<user>", "ann": "<user>", "LAPTOP-7Q2": "<host>", "root": "<user>"}
)
SPELLINGS = [
    str,
    str.upper,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)),
    lambda text: text.replace("\\", "/"),
    lambda text: repr(text.encode()),
    lambda text: text.encode().decode("cp1252", "replace"),
    quote,
]


@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize("name", ["Zoë Müller", "王小明", "ann"])
def test_a_name_goes_in_every_spelling(name, spell):
    def cleaned(who):
        return SCRUBBER.text(spell(f"D:\\go\\{who}\\net.gz")).lower().replace("\\", "")

    assert cleaned(name) == cleaned("ann") and "<user>" in cleaned(name)


@pytest.mark.parametrize(
    ("text", "private"),
    [
        (r"C:\Users\Some Body\x.dll", "Body"),
        (r"C:\\Users\\SOMEBO~1\\AppData", "SOMEBO"),
        ("用户ann的文件", "ann"),
        (r"first line\nann", "ann"),
        ("/home/other/.cache", "other"),
        ("on laptop-7q2.local", "7q2"),
        ("https://me:hunter22@example.org/x", "hunter22"),
        ("HF_TOKEN=abcdef123456", "abcdef"),
        ('{"api_key": "a b c 123"}', "123"),
        ("AWS_SECRET_ACCESS_KEY=wJalrXUt", "wJalr"),
        ("engine -hf-token abcdef123 -t 4", "abcdef"),
        ("password = 'two words'", "words"),
        ("Authorization: Bearer abc.def.ghi.jkl", "abc"),
        ("used " + "ghp_" + "a1" * 18, "a1a1"),
        ("Serial Number: PF4XYZ12", "PF4"),
        (r"PCI\VEN_8086&DEV_643E\3&11583659&0&58", "11583659"),
        ("tool --key opensesame", "sesame"),
        ("tool --auth=opensesame", "sesame"),
        ("['tool', '--auth', 'opensesame']", "sesame"),
        ("curl -u bob:opensesame x", "sesame"),
        ("GET https://example.org/m.onnx?sv=2&sig=opensesame", "sesame"),
        ("GET /m.onnx?sv=2&amp;anything=opensesame", "sesame"),
        ("Authorization: Token opensesame", "sesame"),
        ('{"Cookie": "a=1; b=opensesame"}', "sesame"),
        ("tool --unheard-of hunter22", "hunter"),
        ("LICENCE_KEY=opensesame", "sesame"),
        ("key: 0123456789abcdef0123456789abcdef", "89ab"),
        ("logged in with q7ZxK2mPv9RtLw4BnYc8HdJ3", "K2mP"),
        ("-----BEGIN PRIVATE KEY-----\nopen\nsesame\n-----END PRIVATE KEY-----", "sesame"),
    ],
)
def test_what_identifies_anyone_goes(text, private):
    assert private not in SCRUBBER.text(text)


@pytest.mark.parametrize(
    "text",
    [
        "cannot plan 89 channels at the root of /blocks.0/conv, token_type_ids [1,32], OpenVINO 2026.2.1",
        "sha256 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08, 2026.2.1-21919-ede283a88e3",
        "/model/layers.0/self_attn/MatMul_1/Add_3/ReduceL2_output_0 past_key_values.0.key: tensor<1x12x31x64xf16>",
        "_ZN4vpux4VPUX12TilingPassE5runOnOpEv ?Run@NpuVclL0Ext@ov@@QEAAXXZ ZE_RESULT_ERROR_DEVICE_LOST",
        "sm80_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc_tilesize128x128x32 0x00007FFB12A4C3D0",
        "unknown key: NPU_TILES; Basic authentication failed; see https://example.org/docs?page=2",
        "Add --app PROGRAM, or --openvino 2026.2.1 --shape x=1x3x224x224 --device NPU --max-tokens 128.",
        "kata1-b28c512nbt-s7709128960-d4462231357.bin.gz with OpenVINOExecutionProvider",
    ],
)
def test_what_a_maintainer_needs_stays(text):
    assert SCRUBBER.text(text) == text


def test_a_name_goes_from_the_nodes_that_fp16_harms():
    report = Report(
        verdict="wrong-result", precision=PrecisionFound([HarmedNode("/zelda/Mul", "Mul", "overflow")], False)
    )
    [node] = Scrubber({"zelda": "<user>", "overflow": "<host>"}).report(report).precision.nodes
    assert (node.name, node.how) == ("/<user>/Mul", "overflow")


def test_a_command_keeps_only_the_values_that_are_known_to_be_harmless():
    kept = "engine gtp -model no/such/net.bin.gz -t 4 --device NPU --fp16 -override-config onnxProvider=openvino"
    given = f"{kept},zone=word --zone word --pin 1234 -phunter222 /Code:word"
    hidden = f"{kept},zone=<secret> --zone <secret> --pin <secret> -p<secret> /Code:<secret>"
    assert without_secrets(given.split()) == hidden.split()


def test_a_secret_among_a_devices_options_goes_wherever_it_stands():
    report = Report(settings={"LICENCE_KEY": "opensesame", "NPU_TILES": "2"}, notes=["It refused opensesame."])
    clean = SCRUBBER.report(report)
    assert b"sesame" not in clean.to_json() and clean.settings["NPU_TILES"] == "2"


def test_no_file_of_a_run_holds_a_secret_of_its_command(tmp_path):
    """The program repeats each secret where nothing marks it as one."""
    (program := tmp_path / "talker.py").write_text(
        "import re, sys; sys.exit('error: refused ' + ' '.join(re.findall('sesame[a-z]*', str(sys.argv))))"
    )
    words = ["--key", "sesamea", "--auth=sesameb", "-u", "bob:sesamecc", "https://example.org/?sig=sesamed"]
    words += ["-H", "Authorization: Token sesameee", "--unheard-of", "sesameff", "-c", "inner --key 'sesameg'"]
    out = tmp_path / "o"
    report = run([sys.executable, str(program), *words], None, out, Options(dumps=False), Progress())
    with zipfile.ZipFile(out / "bundle.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files |= {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert "error: refused <secret>" in report.failure.summary
    assert [name for name, data in files.items() if b"sesame" in data] == []


def test_a_suggested_command_stays_one_command_on_windows():
    assert shell_words(["a", "b c&d", "$(x)'y"], windows=True) == "a \"b c&d\" '$(x)''y'"
