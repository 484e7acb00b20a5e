name: hirescam
