"""What is printed."""

from tpi.cli import terminal


def test_text_cannot_drive_the_terminal(capsys):
    terminal.show("é\x1b[2J\r\udce9")
    assert capsys.readouterr().out == "é\\x1b[2J\\r\\udce9\n"


def test_empty_fields_are_left_out_and_a_list_takes_a_line_for_each_item(capsys):
    terminal.show_fields({"None": None, "Text": "", "List": [], "Zero": 0, "Two": ["a", "b"]})
    assert capsys.readouterr().out == "Zero  0\nTwo   a\n      b\n"
