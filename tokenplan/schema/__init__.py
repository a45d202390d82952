"""The JSON documents that commands print and save. Every key is public: add keys, and never rename or remove one."""
