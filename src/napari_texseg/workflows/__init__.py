"""Operations on sets of image files: labelling, batch runs and studies."""
