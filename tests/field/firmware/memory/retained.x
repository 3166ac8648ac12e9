SECTIONS
{
  .retained (NOLOAD) :
  {
    *(.uninit.emb.boots)
    . = ORIGIN(RETAINED) + 8;
    *(.uninit.emb.record)
    *(.uninit.emb.spill)
  } > RETAINED
}
