"""What holds without vLLM."""

import logging
import sys

from attnjit import vllm as plugin


def test_the_entry_point_imports_nothing_heavy(execute):
    script = "import sys, attnjit.vllm; print({'vllm', 'torch'} & set(sys.modules))"
    assert execute(sys.executable, "-c", script).stdout == "set()\n"


def test_another_release_gets_no_backend(monkeypatch, caplog):
    registered = []
    monkeypatch.setattr(plugin, "_registered", registered.append)
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", True)
    caplog.set_level(logging.INFO, "vllm.attnjit")
    for found in "0.3.6", "0.360.0", "0.37.0":
        monkeypatch.setattr(plugin, "version", lambda _, found=found: found)
        plugin.register()
        assert f"need vLLM 0.36, and are left out of this one, {found}" in caplog.text
    assert registered == []
    monkeypatch.setattr(plugin, "version", lambda _: "0.36.1+cu130")
    plugin.register()
    assert registered == ["ATTNJIT", "ATTNJIT_MLA"]
