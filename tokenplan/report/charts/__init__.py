"""The pages' charts, as Plotly figures in plain data. Nothing here imports Plotly."""
