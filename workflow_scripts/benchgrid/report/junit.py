"""junit.xml: a test case for each cell."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from benchgrid.analysis.diff import Diff
from benchgrid.core.text import one_line, visible
from benchgrid.report import comparison
from benchgrid.report.wording import heading, reasons, what_changed


def junit_xml(diff: Diff, name: str) -> bytes:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=one_line(f"benchgrid {name}"))
    for judged in diff.cells:
        cell, row = judged.result.cell, judged.result.row
        case = SubElement(
            suite, "testcase", classname=one_line(f"{cell.suite}.{cell.device}"), name=one_line(cell.label)
        )
        if seconds := judged.result.record.launch.wall_s:
            case.set("time", str(seconds))
        details = [one_line(line) for line in [what_changed(judged), *reasons(judged)] if line]
        if judged.fails:
            failure = SubElement(case, "failure", type=heading(judged), message=": ".join(details[:2]))
            failure.text = "\n".join(details + ([f"log: {row.log}"] if row.log else []))
        elif not judged.result.sound:
            excuse = "" if row.status == "skipped" else "flaky: " if judged.flaky else "expected: "
            SubElement(case, "skipped", message=one_line(excuse + row.reason))
    for pair in diff.compared:
        case = SubElement(suite, "testcase", classname="compare", name=one_line(comparison.pair_label(pair)))
        if pair.fails:
            lines = [one_line(line) for line in comparison.reading_lines(pair, pair.readings)]
            SubElement(case, "failure", type="compare", message=comparison.headline(pair)).text = "\n".join(
                lines
            )
    for attribute, path in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(attribute, str(len(suite.findall(path))))
    suite.set("errors", "0")
    indent(root)
    for element in root.iter():
        element.attrib = {name: visible(text) for name, text in element.attrib.items()}
        element.text = element.text and visible(element.text)
    return tostring(root, encoding="utf-8", xml_declaration=True)
