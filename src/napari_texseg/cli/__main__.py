"""``python -m napari_texseg.cli``, for environments where ``texseg`` is not on ``PATH``."""

from . import main

raise SystemExit(main())
