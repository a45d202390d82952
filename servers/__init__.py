"""What gets tested: wire protocols, launchers, telemetry and the emulator."""
