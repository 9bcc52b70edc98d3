name: napari-texseg
display_name: Texture Segmentation
visibility: public
categories: [Segmentation, Image Processing, Measurement]
contributions:
  commands:
    - id: napari-texseg.open_widgets
      title: Segment by texture
      python_name: napari_texseg.plugin.launch:open_from_menu
    - id: napari-texseg.segment_widget
      title: Segment
      python_name: napari_texseg.plugin.dock:SegmentWidget
    - id: napari-texseg.read_image
      title: Open a calibrated image or slide
      python_name: napari_texseg.plugin.readers:get_image_reader
    - id: napari-texseg.read_model
      title: Open a texture model or a saved study
      python_name: napari_texseg.plugin.readers:get_model_reader
    - id: napari-texseg.sample_mosaic
      title: Open a mosaic with its ground truth
      python_name: napari_texseg.plugin.sample_layers:load_mosaic
    - id: napari-texseg.sample_micrograph
      title: Open a micrograph
      python_name: napari_texseg.plugin.sample_layers:load_micrograph
    - id: napari-texseg.sample_striped_scene
      title: Open a striped scene
      python_name: napari_texseg.plugin.sample_layers:load_striped_scene
  widgets:
    - command: napari-texseg.segment_widget
      display_name: Segment
  menus:
    napari/layers/segment:
      - command: napari-texseg.open_widgets
  readers:
    - command: napari-texseg.read_image
      filename_patterns: [
        "*.ali", "*.bif", "*.bil", "*.bip", "*.bsq", "*.btf", "*.czi", "*.dcm", "*.dicom",
        "*.dm3", "*.dm4", "*.h5", "*.hdf5", "*.ima", "*.img", "*.ims", "*.j2k", "*.jp2", "*.jpf",
        "*.jpx", "*.lif", "*.lof", "*.lsm", "*.mrc", "*.mrcs", "*.nd2", "*.ndpi", "*.nii",
        "*.nii.gz", "*.oib", "*.oif", "*.ozx", "*.qptiff", "*.rec", "*.scn", "*.st", "*.stk",
        "*.svs", "*.tf2", "*.tf8", "*.tif", "*.tiff", "*.zarr.zip", "*.zarr"
      ]
      accepts_directories: true
    - command: napari-texseg.read_model
      filename_patterns: ["*.texseg", "*.texstudy"]
  sample_data:
    - command: napari-texseg.sample_mosaic
      key: mosaic
      display_name: Texture mosaic, with its truth
    - command: napari-texseg.sample_micrograph
      key: micrograph
      display_name: Micrograph (immunohistochemistry)
    - command: napari-texseg.sample_striped_scene
      key: striped_scene
      display_name: Striped scene
