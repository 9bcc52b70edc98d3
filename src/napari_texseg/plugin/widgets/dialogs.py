"""Modal dialogs for confirmations, text and paths."""

from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog, QInputDialog, QMessageBox


def ask_confirmation(question: str) -> bool:
    """Show `question`, and return whether the user answers Yes."""
    yes = QMessageBox.StandardButton.Yes
    no = QMessageBox.StandardButton.No
    box = QMessageBox(
        QMessageBox.Icon.Question,
        "Texture Segmentation",
        question,
        yes | no,
        QApplication.activeWindow(),
    )
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(no)
    return box.exec() == yes


def ask_text(question: str) -> str:
    """Show `question`, and return the entered text, or an empty string on cancellation."""
    line, _ = QInputDialog.getText(QApplication.activeWindow(), "Texture Segmentation", question)
    return line.strip()


def ask_open_path(title: str, name_filter: str) -> Path | None:
    """Ask for an existing file that matches `name_filter`. Return None on cancellation."""
    name, _ = QFileDialog.getOpenFileName(QApplication.activeWindow(), title, "", name_filter)
    return Path(name) if name else None


def ask_directory(title: str) -> Path | None:
    """Ask for a directory in a dialog named `title`. Return None on cancellation."""
    name = QFileDialog.getExistingDirectory(QApplication.activeWindow(), title)
    return Path(name) if name else None


def ask_save_path(title: str, stem: Path, formats: dict[str, str]) -> Path | None:
    """Ask for an output file, proposing `stem`. Return None on cancellation.

    `formats` maps each allowed suffix to its description. A missing suffix is appended.
    """
    suffix_by_filter = {
        f"{description} (*{suffix})": suffix for suffix, description in formats.items()
    }
    name, selected_filter = QFileDialog.getSaveFileName(
        QApplication.activeWindow(), title, str(stem), ";;".join(suffix_by_filter)
    )
    if not name:
        return None
    final_suffixes = {Path("x" + suffix).suffix for suffix in formats}
    if Path(name).suffix.lower() in final_suffixes:
        return Path(name)
    default_suffix = next(iter(formats))
    path = Path(name + suffix_by_filter.get(selected_filter, default_suffix))
    # The dialog confirmed overwriting only for the name without the suffix.
    if path.exists() and not ask_confirmation(f"Overwrite {path.name}?"):
        return None
    return path
