from flask import request


def main():
    return b"re " + request.get_data()
