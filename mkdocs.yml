site_name: nnunet-organbench
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another host
hooks: [docs/site.py]
exclude_docs: "site.py"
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
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
