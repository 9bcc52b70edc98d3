"""Studies: a set of images with their model, annotations and edits, saved in one file.

`study.Study` is the public interface to three parts:

- `document.StudyDocument` is the frozen data. `file` saves it, with the keys of `file_schema`.
- `editing` and `class_editing` are pure functions from one document to the next. `training` has
  the changes that read pixels: fitting, adopting a model and learning strokes.
- `evaluator.StudyEvaluator` computes the labels and tables of one document. Its results are stored
  in a `cache.StudyCache`, which all versions of a study share.
"""
