def word():
    return "first"
