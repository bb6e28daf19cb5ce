from support import run_page


def test_the_docs(tmp_path):
    run_page("docs/numba.md", tmp_path)
