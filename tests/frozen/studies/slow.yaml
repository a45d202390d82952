step: {base: 900ms}
