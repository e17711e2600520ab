"""Colours that colour-blind readers can tell apart, after Okabe and Ito (2008)."""

BLUE, ORANGE, GREEN, VERMILION = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY, BLACK, YELLOW = "#cc79a7", "#56b4e9", "#000000", "#f0e442"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, BLACK, SKY, VERMILION, YELLOW)
TERMINAL = (32, 214, 36, 175, 81, 166)  # the nearest of xterm's 256, for light and dark backgrounds
BACKGROUND, BORDER, MUTED, FOREGROUND = "#f6f6f4", "#d5d5d0", "#8a8a86", "#222222"
