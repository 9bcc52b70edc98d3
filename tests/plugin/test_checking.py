"""The spot check, comparison and summary panels, driven through their widgets."""

import csv
import json

import numpy as np
import pytest
import tifffile
from qtpy.QtCore import Qt

import napari_texseg as ts
from napari_texseg.core.image.display import Contrast
from napari_texseg.file_io import pyramid_buffer
from napari_texseg.plugin.checking import compare_panel
from napari_texseg.plugin.checking.compare_panel import ComparePanel
from napari_texseg.plugin.checking.spot_check_panel import SpotCheckPanel
from napari_texseg.plugin.checking.summary_panel import SummaryPanel
from napari_texseg.plugin.checking.table_formatting import IMAGES_CI_COLUMN
from napari_texseg.plugin.widgets import dialogs


@pytest.fixture
def specimens(tmp_path, mosaic):
    """Return a directory with two groups of two images."""
    for index, group in enumerate(["control", "control", "treated", "treated"]):
        (tmp_path / "in" / group).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / "in" / group / f"{index}.tif", mosaic[0][:, : 160 - 20 * index])
    return tmp_path / "in"


def show_panel(app, kind):
    panel = app.dock.get_view(kind)
    app.show_view(panel)
    return panel


def start_spot_check(app):
    panel = show_panel(app, SpotCheckPanel)
    app.click_button(panel.start_button)
    app.qtbot.waitUntil(lambda: panel.dialog.images is not None)
    return panel, panel.dialog


def answer_points(app, dialog, count):
    """Answer `count` points with their predicted labels, and return the answers."""
    answers = []
    for _ in range(count):
        app.qtbot.waitUntil(lambda: dialog.images is not None)
        image, position = app.study.document.check.position(dialog.point_index)
        answers.append(int(app.study.labels(image)[position]))
        dialog.class_buttons[answers[-1]].native.click()
    app.wait_until_idle()
    return answers


def read_column(path, name):
    with path.open(encoding="utf-8") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def test_shortcuts_answer_and_navigate_without_reaching_napari(window, specimens):
    window.open_path(specimens)
    window.run_fit(n_classes=3)
    panel, dialog = start_spot_check(window)
    # With no window manager, only a click makes a window the active one.
    with window.qtbot.waitActive(dialog.native):
        dialog.native.activateWindow()

    def press_keys(*keys):
        for key in keys:
            window.qtbot.keyClick(dialog.native, key)
            window.wait_until_idle()

    ids = window.study.classes.ids
    press_keys("2", "0", "9", "3", "1")
    assert window.study.document.check.answers == (ids[1], 0, ids[2], ids[0])
    press_keys(Qt.Key.Key_Backspace, Qt.Key.Key_Left, Qt.Key.Key_Backspace)
    assert (dialog.heading.value, dialog.note.value) == (
        "Point 2 of 200",
        "You said: Cannot tell.",
    )
    press_keys("1", Qt.Key.Key_Right, Qt.Key.Key_Right, Qt.Key.Key_Right)
    assert (window.study.document.check.answers, dialog.point_index) == (
        (ids[1], ids[0], ids[2], ids[0]),
        4,
    )
    width = len(dialog.detail_view.rgb)
    press_keys("-")
    assert len(dialog.detail_view.rgb) > width
    assert not dialog.native.grab().isNull()
    press_keys(Qt.Key.Key_Escape)
    assert not dialog.visible
    assert panel.start_button.text == "Continue (4/200)"


def test_dialog_shows_close_up_of_each_point_and_prefetches_next(app, specimens):
    app.open_path(specimens)
    app.run_fit(n_classes=3)
    _, dialog = start_spot_check(app)
    images = set()
    widths = []
    for point in range(24):
        app.wait_until_idle()
        image, position = app.study.document.check.position(point)
        expected = ts.close_up(
            app.study.evaluator.get_levels(image), position, dialog.display_options.width
        )
        assert np.array_equal(dialog.detail_view.rgb, expected)
        images.add(image)
        widths.append(max(row.bar[1] - row.bar[0] for row in dialog.plot.rows))
        dialog.record_answer(int(app.study.labels(image)[position]))
        assert dialog.images is not None
    assert images == {0, 1, 2, 3}
    assert widths[-1] < widths[0] / 2


def test_record_answer_is_ignored_while_point_is_not_displayed(app, specimens):
    app.open_path(specimens)
    app.run_fit(n_classes=3)
    _, dialog = start_spot_check(app)
    dialog.change_zoom(1)
    dialog.record_answer(1)
    assert app.study.document.check.answers == ()
    dialog.close()
    app.study[app.study.document.check.position(0)[0]].ref.path.unlink()
    dialog.open()
    app.wait_until_idle()
    dialog.record_answer(1)
    assert "is missing" in dialog.note.value
    assert app.study.document.check.answers == ()


def test_answers_update_tables_and_survive_reopening(app, specimens, tmp_path):
    app.open_path(specimens)
    app.run_fit(n_classes=3)
    panel, dialog = start_spot_check(app)
    answers = answer_points(app, dialog, 30)
    assert panel.text.value.startswith("100% of the area is labelled right")
    app.click_button(panel.save_button, tmp_path / "check.csv")
    assert read_column(tmp_path / "check.csv", "share_low") == pytest.approx(
        app.study.document.check.report()["share_low"]
    )
    panel.precision.value = 1
    app.click_button(panel.extend_button)
    assert app.study.document.check.n_points > 200

    app.session.update_image(edits=np.full(app.labels.shape, app.study.classes.ids[0]))
    app.wait_until_idle()
    assert panel.check.accuracy().value < 1
    app.select_option(panel.table_selector, "Confusion")
    assert len(panel.table.table_model.names) == 4

    summary = show_panel(app, SummaryPanel)
    columns = summary.table.table_model.table
    assert columns["class"][::4] == ["control (n = 2)", "treated (n = 2)"]
    low, high = (100 * app.study.summary().groups[f"images_{end}"][3] for end in ("low", "high"))
    assert columns[IMAGES_CI_COLUMN][5] == f"{low:.1f}–{high:.1f}"
    assert not summary.plot.grab().isNull()
    app.select_option(summary.table_selector, "Differences")
    app.click_button(summary.save_button, tmp_path / "differences.csv")
    assert read_column(tmp_path / "differences.csv", "material_low") == pytest.approx(
        app.study.summary().differences["material_low"]
    )

    app.click_button(app.study_files.save, tmp_path / "work.texstudy")
    assert ts.Study.open(tmp_path / "work.texstudy").document.check.answers == tuple(answers)


def test_summary_panel_assigns_groups_and_specimens(app, specimens):
    app.open_path(specimens)
    app.run_fit(n_classes=2)
    summary = show_panel(app, SummaryPanel)
    assert "raw area fractions" in summary.text.value
    app.select_option(summary.table_selector, "Assign groups")
    summary.table.selectAll()
    summary.group_name.value = "steel"
    app.click_button(summary.set_group_button)
    for row in (0, 1):
        summary.table.selectRow(row)
        app.click_button(summary.set_specimen_button)
    app.select_option(summary.table_selector, "Means of the groups")
    assert app.study.document.groups == ("steel",) * 4
    assert summary.table.table_model.table["class"][0] == "steel (n = 3)"
    app.dock.hide()
    app.session.update_image(group="other")
    app.dock.show()
    app.qtbot.waitUntil(lambda: "other (n = 1)" in summary.table.table_model.table.get("class", ()))


def test_dialog_adds_class_and_answers_become_annotations(app, image, monkeypatch):
    app.run_fit(image, 2)
    panel, dialog = start_spot_check(app)
    monkeypatch.setattr(dialogs, "ask_text", lambda _: "pore")
    app.click_button(dialog.new_class_button)
    answers = [app.study.document.check.answers[0], *answer_points(app, dialog, 11)]
    assert panel.table.table_model.table["class"][-1] == "pore"
    points = app.study.document.check.points[:12]
    app.click_button(panel.as_hints_button)
    strokes = np.asarray(app.study[0].strokes)
    assert strokes[points[:, 1], points[:, 2]].tolist() == answers
    assert app.study.document.is_learned
    assert "pore" in app.study.classes.names
    assert (app.study.document.check.n_counted, dialog.heading.value) == (0, "Point 1 of 200")
    app.click_button(panel.discard_button)
    assert app.study.document.check is None
    assert not dialog.visible


def test_dialog_changes_channel_and_slice_of_volume(app, tmp_path):
    volume, _ = ts.synthetic.volume((24, 48, 48))
    channels = np.stack([volume, volume[:, ::-1]], axis=1)
    tifffile.imwrite(tmp_path / "a.ome.tif", channels, metadata={"axes": "ZCYX"})
    app.open_path(tmp_path)
    app.run_fit()
    _, dialog = start_spot_check(app)
    z, y, x = app.study.document.check.position(0)[1]
    levels = app.study.evaluator.get_levels(0)
    app.select_option(dialog.channel_selector, "Channel 1")
    app.click_button(dialog.slice_down_button)
    contrast = Contrast.from_raster(levels[0], [1])
    expected = ts.close_up(
        levels, (min(z + 1, 23), y, x), dialog.display_options.width, contrast=contrast
    )
    assert np.array_equal(dialog.detail_view.rgb, expected)


def test_compare_panel_updates_differences_after_corrections(window, mosaic):
    image, truth = mosaic
    window.run_fit(image, 3, scale=(2, 2))
    annotation = truth * (np.arange(160) < 120)
    window.viewer.add_labels(annotation, name="mine", scale=(2, 2))
    panel = show_panel(window, ComparePanel)
    window.select_option(panel.layer_selector, "mine")
    expected = ts.compare(window.labels, annotation, match=True)
    assert panel.text.value.startswith(f"{expected.accuracy:.1%}")
    assert np.array_equal(panel.layer.data, expected.differences(window.labels, annotation))
    assert tuple(panel.layer.scale) == (2, 2)

    corrected = np.array([0, *(expected.matched[number] for number in (1, 2, 3))])[truth]
    window.session.update_image(edits=corrected)
    window.wait_until_idle()
    assert not panel.layer.data.any()
    window.select_option(panel.layer_selector, "None")
    assert "differences" not in window.viewer.layers
    window.select_option(panel.layer_selector, "mine")
    window.click_button(panel.as_hints_button)
    assert np.array_equal(window.study[0].strokes, corrected * (annotation > 0))


def test_geojson_is_compared_and_imported_as_annotations_and_mask(app, image, tmp_path):
    app.run_fit(image, 3)
    first = app.study.classes.ids[0]
    app.rename_class(first, "Stroma")
    ring = [[10, 10], [90, 10], [90, 70], [10, 70], [10, 10]]
    feature = {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"classification": {"name": "stroma"}},
    }
    path = tmp_path / "annotation.geojson"
    path.write_text(json.dumps([feature]))
    panel = show_panel(app, ComparePanel)
    app.click_button(panel.open_button, path)
    assert panel.result.comparison.accuracy == np.mean(app.labels[10:70, 10:90] == first)

    app.click_button(panel.as_mask_button)
    assert np.count_nonzero(app.labels) == np.count_nonzero(app.labels[10:70, 10:90]) == 4800
    app.click_button(panel.open_button, path)
    app.click_button(panel.as_hints_button)
    assert np.all(app.labels[10:70, 10:90] == first)
    app.run_fit()
    assert np.count_nonzero(app.labels) == 4800

    path.write_text("{")
    app.click_button(panel.open_button, path)
    assert "Cannot read annotation.geojson" in str(app.errors.pop())


def test_slide_is_checked_at_labelled_level_and_updated_on_request(app, tmp_path, monkeypatch):
    monkeypatch.setattr(pyramid_buffer, "MAX_UNCOMPRESSED_PIXEL_COUNT", 2**12)
    monkeypatch.setattr(compare_panel, "_MAX_DISPLAYED_PIXELS", 2**13)
    image, truth = ts.synthetic.mosaic((300, 384), 3, seed=3, thin_parts=False)
    (tmp_path / "in").mkdir()
    with tifffile.TiffWriter(tmp_path / "in/slide.ome.tif") as file:
        file.write(image, subifds=1, tile=(64, 64))
        file.write(image[::2, ::2], subfiletype=1, tile=(64, 64))
    tifffile.imwrite(tmp_path / "truth.tif", truth)
    app.open_path(tmp_path / "in")
    app.fit_options.settings.controls["scale"].value = 48
    app.run_fit(n_classes=3)
    panel, dialog = start_spot_check(app)
    assert app.study.document.check.shapes == ((150, 192),)
    _, (y, x) = app.study.document.check.position(0)
    expected = ts.close_up(
        app.study.evaluator.get_levels(0), (2 * y + 1, 2 * x + 1), 2 * dialog.display_options.width
    )
    assert np.array_equal(dialog.detail_view.rgb, expected)
    answer_points(app, dialog, 5)
    assert panel.save_button.enabled
    app.session.update_image(edits=np.full((150, 192), app.study.classes.ids[0]))
    app.wait_until_idle()
    assert not panel.save_button.enabled
    app.click_button(panel.update_button)
    assert panel.check.report()["predicted_share"].tolist() == [1, 0, 0]

    compare = app.dock.get_view(ComparePanel)
    app.click_button(compare.open_button, tmp_path / "truth.tif")
    app.click_button(compare.update_button)
    assert compare.result.comparison.pixels.sum() == 150 * 192
    assert (compare.layer.data.shape, tuple(compare.layer.scale)) == ((75, 96), (4, 4))
