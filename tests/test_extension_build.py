from scripts import build_extension


def test_the_built_extension_matches_its_source():
    assert build_extension.digest() == build_extension.STAMP.read_text(), "run `make extension`"
