#!/bin/sh
cc -O2 -o commas commas.c
