"""Spec folders: resources as YAML files beside the code, in the form that Fission reads."""
