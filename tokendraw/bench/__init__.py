"""`tokendraw bench`: times tokendraw beside plain torch and FlashInfer on this machine."""
