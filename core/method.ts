export interface Method {
  name: string;
}
