site_name: relfit
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open from disk
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would be loaded from another host
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's anchors, so that one link works in both places
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

# Paths start at the repository's root: see docs/hooks.py.
nav:
  - Overview: README.md
  - Tutorials:
      - docs/quickstart.md
      - docs/installing.md
      - docs/tutorial.md
      - docs/insurance.md
      - docs/panel.md
  - Guides:
      - docs/r.md
      - docs/from-r.md
      - docs/data.md
      - docs/data-stores.md
      - docs/penalised.md
      - docs/classes.md
      - docs/survival.md
      - docs/after-the-fit.md
      - docs/export.md
      - docs/choosing-terms.md
      - docs/pricing.md
      - docs/sql.md
      - docs/sql-gradients.md
      - docs/sql-gpu.md
      - docs/sql-models.md
      - docs/sql-database.md
      - docs/recommender.md
      - docs/recommender-events.md
      - docs/recommender-shop.md
      - docs/serving.md
      - docs/pages.md
      - docs/cluster.md
      - docs/sql-cluster.md
      - docs/adding-a-model.md
  - Concepts:
      - docs/solvers.md
      - docs/sql-engine.md
      - docs/recommender-models.md
      - docs/architecture.md
      - docs/papers.md
  - Reference:
      - docs/formulas.md
      - docs/sql-tensors.md
      - docs/command-line.md
      - docs/reference.md
      - docs/glossary.md
      - docs/benchmarks.md
      - docs/sql-benchmarks.md
      - docs/recommender-benchmarks.md
      - docs/cluster-benchmarks.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
