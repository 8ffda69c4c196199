site_name: foamjax
theme: readthedocs
nav:
  - Getting started: index.md
  - Tutorials:
      - tutorials/factorizing.md
      - tutorials/capacity.md
      - tutorials/tuning.md
      - tutorials/architecture.md
      - tutorials/hardware.md
      - From torch-hd or IBM's code: migrating.md
  - Models: models.md
  - Ways to search: methods.md
  - tracing.md
  - What solved means: verification.md
  - Sums of products: sums.md
  - Composing: composing.md
  - Sweeps: sweeps.md
  - Tuning: tuning.md
  - Hardware: hardware.md
  - Vision: vision.md
  - Applications: applications.md
  - The papers: papers.md
  - Performance: performance.md
  - Every interface's timings: timings.md
  - Sharp bits: sharp-bits.md
  - API: api.md
  - Architecture: architecture.md
markdown_extensions: [tables, fenced_code, "l2m4m:LaTeX2MathMLExtension"]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            merge_init_into_class: true
            heading_level: 3
            docstring_options: { warn_missing_types: true, returns_multiple_items: false }
