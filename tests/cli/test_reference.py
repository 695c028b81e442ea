import runpy


def test_the_command_reference_is_current(pytestconfig):
    generator = runpy.run_path(str(pytestconfig.rootpath / "docs" / "cli_reference.py"))
    page, current = generator["PAGE"].read_text("utf-8"), generator["render"]()
    assert page == current, "run `python docs/cli_reference.py`"
