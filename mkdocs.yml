site_name: chainer_lite
site_dir: build/site
use_directory_urls: false # so that the site opens from a folder too
exclude_docs: "*.py"
not_in_nav: LICENSE.md
hooks: [docs/extra_pages.py]

theme:
  name: material
  font: false
  features: [content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }

validation:
  anchors: warn
  omitted_files: warn

nav:
  - Home: index.md
  - tour.md
  - pytorch.md
  - optimizers.md
  - training.md
  - data.md
  - files.md
  - custom_ops.md
  - elementwise.md
  - gradient_check.md
  - check_op.md
  - numpy.md
  - scipy.md
  - transforms.md
  - compile.md
  - transformers.md
  - fine_tuning.md
  - onnx.md
  - gpu.md
  - distributed.md
  - configuration.md
  - migrating.md
  - performance.md
  - architecture.md
  - internals.md
  - CHANGELOG.md
