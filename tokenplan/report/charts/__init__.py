"""The pages' charts. Each module says what to draw, as the values of `figures.py`, and templates/charts.html draws it.

No charting library is used: Plotly's script alone is over twice the size that a page may have, and Matplotlib would
take longer to draw a page than the plan takes after a price edit. These charts need no script, fit any width and print.
"""
