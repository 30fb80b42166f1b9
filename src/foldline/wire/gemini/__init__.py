"""Gemini `generateContent`, on the Gemini API, Vertex AI and Code Assist."""
