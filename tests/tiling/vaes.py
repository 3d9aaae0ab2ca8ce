"""diffusers' own VAE classes, narrow and with random weights, at their real scale factors."""

import diffusers

NARROW = (8, 8, 8, 8)


def kl():
    return diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=NARROW,
        norm_num_groups=2,
        sample_size=512,
    )


def tiny():
    return diffusers.AutoencoderTiny(
        encoder_block_out_channels=NARROW,
        decoder_block_out_channels=NARROW,
        num_encoder_blocks=(1, 1, 1, 1),
        num_decoder_blocks=(1, 1, 1, 1),
    )


def wan():
    return diffusers.AutoencoderKLWan(base_dim=4, z_dim=4, dim_mult=[1] * 4, num_res_blocks=1)


def wan_with_patches():
    return diffusers.AutoencoderKLWan(
        base_dim=4,
        z_dim=4,
        dim_mult=[1] * 4,
        num_res_blocks=1,
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
        scale_factor_spatial=16,
    )


def cogvideox():
    return diffusers.AutoencoderKLCogVideoX(
        block_out_channels=NARROW, latent_channels=4, layers_per_block=1, norm_num_groups=2
    )


def hunyuan():
    return diffusers.AutoencoderKLHunyuanVideo(
        block_out_channels=NARROW, latent_channels=4, layers_per_block=1, norm_num_groups=2
    )


def ltx(**options):
    return diffusers.AutoencoderKLLTXVideo(
        latent_channels=4,
        block_out_channels=NARROW,
        decoder_block_out_channels=NARROW,
        layers_per_block=(1,) * 5,
        decoder_layers_per_block=(1,) * 5,
        **options,
    )


def ltx_without_patches():
    return ltx(patch_size=1)


def ltx_with_timestep():
    return ltx(timestep_conditioning=True)


def always_chunked():
    """Tiles whatever its switches say."""
    vae = kl()
    vae.tile_latent_min_size, vae.tile_sample_min_size = 8, 64
    vae._decode = vae.tiled_decode
    return vae


def asymmetric():
    return diffusers.AsymmetricAutoencoderKL(
        down_block_out_channels=(8,), up_block_out_channels=(8,), norm_num_groups=2
    )


def dc():
    return diffusers.AutoencoderDC(
        latent_channels=4,
        encoder_block_out_channels=NARROW,
        decoder_block_out_channels=NARROW,
        encoder_layers_per_block=(1,) * 4,
        decoder_layers_per_block=(1,) * 4,
        encoder_qkv_multiscales=((),) * 4,
        decoder_qkv_multiscales=((),) * 4,
    )


def allegro():
    return diffusers.AutoencoderKLAllegro(
        block_out_channels=NARROW, layers_per_block=1, norm_num_groups=2
    )


def cosmos():
    return diffusers.AutoencoderKLCosmos(
        latent_channels=4,
        encoder_block_out_channels=NARROW,
        decode_block_out_channels=NARROW,
        num_layers=1,
    )


def flux2():
    return diffusers.AutoencoderKLFlux2(
        block_out_channels=NARROW,
        norm_num_groups=2,
        sample_size=256,
        layers_per_block=1,
        latent_channels=4,
    )


def hunyuan_image():
    return diffusers.AutoencoderKLHunyuanImage(
        in_channels=3,
        out_channels=3,
        latent_channels=4,
        block_out_channels=(32, 32, 32),
        layers_per_block=1,
        spatial_compression_ratio=4,
        sample_size=32,
    )


def hunyuan_refiner():
    return diffusers.AutoencoderKLHunyuanImageRefiner(
        latent_channels=4, block_out_channels=(8,) * 5, layers_per_block=1
    )


def hunyuan15():
    return diffusers.AutoencoderKLHunyuanVideo15(
        latent_channels=4, block_out_channels=(8,) * 5, layers_per_block=1
    )


def kvae():
    return diffusers.AutoencoderKLKVAE(
        channels=32,
        num_enc_blocks=1,
        num_dec_blocks=1,
        z_channels=4,
        ch_mult=(1, 1),
        sample_size=32,
    )


def kvae_video():
    return diffusers.AutoencoderKLKVAEVideo(ch=32, ch_mult=(1,) * 4, num_res_blocks=1, z_channels=4)


def ltx2():
    return diffusers.AutoencoderKLLTX2Video(
        latent_channels=4,
        block_out_channels=NARROW,
        decoder_block_out_channels=(16, 32, 64),
        layers_per_block=(1,) * 5,
        decoder_layers_per_block=(1,) * 4,
        decoder_spatial_padding_mode="zeros",
        spatial_compression_ratio=32,
        temporal_compression_ratio=8,
    )


def ltx2_diffusion():
    return diffusers.LTX2VideoDiffusionDecoderModel(
        latent_channels=4,
        decoder_head_dim=16,
        decoder_stage_channels=(16,) * 5,
        decoder_stage_depths=(1,) * 5,
        decoder_stage_kernels=((1, 1, 1),) * 4,
        decoder_upsample_channel_reductions=(1,) * 4,
        decoder_stage5_kernel=(1, 1, 1),
        decoder_t_emb_dim=16,
    )


def magvit():
    return diffusers.AutoencoderKLMagvit(
        latent_channels=4, block_out_channels=NARROW, layers_per_block=1, norm_num_groups=2
    )


def minimax():
    return diffusers.AutoencoderKLMiniMaxH3(
        latent_channels=4,
        block_out_channels=(8,) * 3,
        layers_per_block=1,
        spatial_downsample_factors=(2, 2, 1),
        temporal_downsample_factors=(2, 2, 1),
        norm_num_groups=2,
        decoder_num_layers=1,
        decoder_num_attention_heads=1,
        decoder_attention_head_dim=16,
        latents_mean=(0.0,) * 4,
        latents_std=(1.0,) * 4,
    )


def mochi():
    return diffusers.AutoencoderKLMochi(
        latent_channels=4,
        encoder_block_out_channels=(32,) * 4,
        decoder_block_out_channels=(32,) * 4,
        layers_per_block=(1,) * 5,
        add_attention_block=(False,) * 5,
    )


def qwen():
    return diffusers.AutoencoderKLQwenImage(base_dim=4, z_dim=4, dim_mult=[1] * 4, num_res_blocks=1)


def qwen21():
    return diffusers.AutoencoderKLQwenImage21(
        base_dim=4, decoder_base_dim=4, z_dim=4, dim_mult=[1] * 5, num_res_blocks=1, in_channels=3
    )


def oobleck():
    return diffusers.AutoencoderOobleck(
        encoder_hidden_size=8,
        downsampling_ratios=[2, 4],
        channel_multiples=[1, 1],
        decoder_channels=8,
        decoder_input_channels=4,
    )


def vidtok():
    return diffusers.AutoencoderVidTok(ch=8, ch_mult=[1] * 4, num_res_blocks=1)


def consistency():
    return diffusers.ConsistencyDecoderVAE(
        encoder_block_out_channels=(8, 8),
        encoder_down_block_types=("DownEncoderBlock2D",) * 2,
        encoder_layers_per_block=1,
        encoder_norm_num_groups=2,
        decoder_block_out_channels=(8, 8),
        decoder_down_block_types=("ResnetDownsampleBlock2D",) * 2,
        decoder_up_block_types=("ResnetUpsampleBlock2D",) * 2,
        decoder_layers_per_block=1,
        decoder_norm_num_groups=2,
    )


def sliced_wan():
    vae = wan()
    vae.enable_slicing()
    return vae


def temporal_decoder():
    return diffusers.AutoencoderKLTemporalDecoder(block_out_channels=(32,))
