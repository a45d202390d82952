"""report.xlsx. Every cost is a formula over the Inputs sheet, made by running the cost's own code on cell references.

Writing a cell returns a `Formula` that refers to it, and arithmetic on a `Formula` gives another. Each also carries
its value, for viewers that do not recalculate. Inputs is written first, then Months, then what adds those up.
"""
