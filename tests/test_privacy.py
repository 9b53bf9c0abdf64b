import json
from urllib.parse import quote

import pytest

from npudoctor.report.privacy import Scrubber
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
    ],
)
def test_what_identifies_anyone_goes(text, private):
    assert private not in SCRUBBER.text(text)


def test_ordinary_text_stays():
    text = "cannot plan 89 channels at the root of /blocks.0/conv, token_type_ids [1,32], OpenVINO 2026.2.1"
    assert SCRUBBER.text(text) == text


def test_a_suggested_command_stays_one_command_on_windows():
    assert shell_words(["a", "b c&d", "$(x)'y"], windows=True) == "a \"b c&d\" '$(x)''y'"
