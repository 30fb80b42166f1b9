"""Amazon Bedrock: InvokeModel for Claude, and Converse."""
