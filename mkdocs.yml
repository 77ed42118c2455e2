site_name: fastlrmr
theme: readthedocs
nav:
  - Guide: index.md
  - method.md
  - threat-model.md
  - aggregators.md
  - performance.md
  - simulation.md
  - tracking.md
  - operators.md
  - magnitudes.md
  - completion.md
  - Multi-task regression: estimator.md
  - mri.md
  - pca.md
  - command-line.md
  - mpi.md
  - flower.md
  - extending.md
  - api.md
  - code-map.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
