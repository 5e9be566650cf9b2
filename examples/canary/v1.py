def main():
    return "version 1\n"
