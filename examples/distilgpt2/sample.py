"""Has the model that train.py saved continue a sentence."""

from transformers import pipeline

write = pipeline("text-generation", "model")
print(write("The import statement", max_new_tokens=30)[0]["generated_text"])
