site_name: partwhole
site_description: Capsule networks and GLOM for PyTorch
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # or every page would fetch fonts from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Overview: index.md
  - Installing: install.md
  - Tutorials:
      - Classify: classify.md
      - Locate: locate.md
      - Parse: parse.md
      - Inspect: inspect.md
      - Transform: transform.md
  - Guides:
      - The four generations: generations.md
      - The explorer: explorer.md
      - Your own training loop: loops.md
      - Extending: extending.md
      - Long runs and export: training.md
  - Models:
      - Vector capsules and baselines: models.md
      - Routing rules: routing.md
      - Matrix capsules: matrix.md
      - The pose model: pose.md
      - GLOM: glom.md
      - GLOM on photographs: photographs.md
      - The inspector model: inspector.md
      - Transforming auto-encoders: transforming.md
  - Reference:
      - Python: python.md
      - Commands: commands.md
      - Data: data.md
      - Images: images.md
      - Segmentation masks: masks.md
      - The run folder: run-folder.md
      - GPUs: gpu.md
  - Measurements:
      - Results: results.md
      - The papers' experiments: recipes.md
      - Speed: speed.md
  - Architecture: architecture.md
