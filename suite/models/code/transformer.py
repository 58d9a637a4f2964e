"""The built-in model for token ids. Its Keras version is generated, as for a user's model."""

import torch
from torch import Tensor, nn


class Transformer(nn.Module):
    """To predict the next token, it looks only backwards, and its head shares the embedding."""

    def __init__(self, vocabulary: int, steps: int, outputs: int, task: str) -> None:
        super().__init__()
        width, self.task = 128, task
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(steps, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 4, 4 * width, activation="gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, outputs, bias=task != "next_token")
        for embedding in self.tokens, self.positions:
            nn.init.normal_(embedding.weight, std=0.02)
        if task == "next_token":
            self.head.weight = self.tokens.weight

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        steps, device, causal = input_ids.shape[1], input_ids.device, self.task == "next_token"
        x = self.tokens(input_ids) + self.positions(torch.arange(steps, device=device))
        later = (
            torch.ones(steps, steps, dtype=torch.bool, device=device).triu(1) if causal else None
        )
        padding = None if attention_mask is None else attention_mask == 0
        for block in self.blocks:
            x = block(x, later, padding, is_causal=causal)
        x = self.norm(x)
        if not causal and self.task != "segmentation":
            kept = torch.ones_like(x[..., :1]) if padding is None else ~padding[..., None]
            x = (x * kept).sum(1) / kept.sum(1)
        return self.head(x)
