"""The platform's services, one package each. They share `context`, and never import each other."""
