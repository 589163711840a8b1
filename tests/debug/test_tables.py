from workbench.debug.tables import Finding, Table


def test_lines_in_a_row_share_one_block_and_stay_text():
    table = Table(["op"], [["tf.Relu"]])

    class Mixed(Finding):
        def parts(self):
            return ["one", "<two>", table, "three"]

    assert Mixed()._repr_html_() == f"<pre>one\n&lt;two&gt;</pre>{table.html()}<pre>three</pre>"
