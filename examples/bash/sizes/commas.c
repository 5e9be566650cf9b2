#include <stdio.h>
#include <string.h>

int main(int count, char **arguments) {
    if (count != 2) return 1;
    for (const char *digit = arguments[1]; *digit; digit++) {
        if (digit != arguments[1] && strlen(digit) % 3 == 0) putchar(',');
        putchar(*digit);
    }
    return 0;
}
