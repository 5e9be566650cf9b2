def main():
    raise RuntimeError("version 3 loads, and then fails every call")
