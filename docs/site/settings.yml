# Zensical's settings. build.py copies them into build/, and adds the navigation.
site_name: starsim-jax
docs_dir: pages
site_dir: site
theme:
  font: false # The default fonts come from another host.
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [stubs]
          options:
            docstring_options:
              returns_multiple_items: false
              warn_missing_types: false
            docstring_section_style: list
            filters: []
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            show_attribute_values: false
