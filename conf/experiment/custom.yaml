# @package _global_
name: custom
