---
title: erlmcp.beam
changes_file: changelog.yaml
changes_format: combined
changelog_filename_template: ../CHANGELOG.md
changelog_filename_version_depth: 0
changelog_nice_yaml: true
output_formats: [md]
keep_fragments: false
vcs: git
mention_ancestor: true
new_plugins_after_name: removed_features
notesdir: fragments
prelude_section_name: release_summary
prelude_section_title: Release Summary
trivial_section_name: trivial
use_fqcn: true
ignore_other_fragment_extensions: true
sections:
  - [major_changes, Major Changes]
  - [minor_changes, Minor Changes]
  - [breaking_changes, Breaking Changes / Porting Guide]
  - [deprecated_features, Deprecated Features]
  - [removed_features, Removed Features (previously deprecated)]
  - [security_fixes, Security Fixes]
  - [bugfixes, Bugfixes]
  - [known_issues, Known Issues]
