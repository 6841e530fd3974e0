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
  - Installing: index.md
  - Guides:
      - Your own images: tutorial.md
      - Locating objects: locate.md
      - Inspection: inspect.md
      - The four generations: generations.md
      - Extending: extending.md
      - The explorer: explorer.md
      - Long runs and export: training.md
  - Models:
      - Vector capsules and baselines: models.md
      - Routing rules: routing.md
      - Matrix capsules: matrix.md
      - Transforming auto-encoders: transforming.md
      - GLOM: glom.md
      - GLOM on photographs: photographs.md
  - Reference:
      - Python: python.md
      - Commands: commands.md
      - Data: data.md
      - Images: images.md
      - Masks: masks.md
      - The run folder: run-folder.md
      - GPUs: gpu.md
  - Figures:
      - Results: results.md
      - The papers' experiments: recipes.md
      - Speed: speed.md
  - Architecture: architecture.md
