def main():
    return "version 2\n"
