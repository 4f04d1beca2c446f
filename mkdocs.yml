site_name: nnunet-organbench
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another host
hooks: [docs/hooks.py]
exclude_docs: "hooks.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            members: false
            docstring_section_style: list
            docstring_options: # one entry may describe several parameters
              warn_unknown_params: false
              warn_missing_types: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - First steps:
      - Start: index.md
      - install.md
      - reading-a-report.md
      - glossary.md
  - Scoring: [evaluating.md, formats.md, names.md, comparing.md]
  - What the numbers mean: [metrics.md, lesions.md, statistics.md, report.md]
  - Radiotherapy: [commissioning.md, radiotherapy.md, dicom.md, converting.md]
  - Studies: [study.md, your-project.md, estimating.md, clusters.md]
  - Networks: [architectures.md, variants.md, adding-a-model.md]
  - Training: [planning.md, training.md, engines.md]
  - Using a model: [predicting.md, handover.md]
  - The project: [api.md, performance.md, CHANGELOG.md, CONTRIBUTING.md, layout.md]
