from tpi.node.environments import upstream

PAGE = """<h1>Links for a</h1>
<a href="a-1.0.tar.gz?signature=1" data-requires-python="&gt;=3.9">a-1.0.tar.gz</a><br>
<A HREF="a-1.1-py3-none-any.whl">
  a-1.1-py3-none-any.whl
</A>
<a href="a-1.2.tar.gz" data-yanked="Broken">a-1.2.tar.gz</a>
<a href="a-2.0rc1.tar.gz">a-2.0rc1.tar.gz</a>
"""


def test_a_page_lists_the_files_that_pip_could_pick():
    final = ["a-1.0.tar.gz", "a-1.1-py3-none-any.whl"]
    assert upstream.files_listed(PAGE, pre_releases=False) == final
    assert upstream.files_listed(PAGE, pre_releases=True) == [*final, "a-2.0rc1.tar.gz"]
