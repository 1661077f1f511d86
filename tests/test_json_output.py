import json

import yaml
from support import command

from wm.cli.commands import group
from wm.cli.json_output import _reserve_standard_output

CHATTY = """
import atexit, ctypes, os, sys, gymnasium
from wm.envs.dodge import Dodge

def chat():
    print("from Python")
    print("from the first stream", file=sys.__stdout__)
    ctypes.CDLL(None).puts(b"from C")
    os.system("echo from a child")

class Chatty(Dodge):
    def close(self):
        chat()

atexit.register(chat)
gymnasium.register("Chatty-v0", Chatty)
"""


def test_standard_output_is_json_alone_whatever_an_environment_prints(run, tmp_path):
    """Under --debug, where the environment lives in the command's own process."""
    (tmp_path / "chatty.py").write_text(CHATTY)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["env"]["id"] = "chatty:Chatty-v0"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    out, err = command("evaluate", run, "--episodes=1", "--json", "--debug", cwd=tmp_path)
    assert json.loads(out)["real"]["mean"] > 0
    for source in ("Python", "the first stream", "C", "a child"):
        assert f"from {source}" in err


def test_every_json_flag_reserves_standard_output():
    options = [x for each in group.commands.values() for x in each.params if "--json" in x.opts]
    assert {option.callback for option in options} == {_reserve_standard_output}
